// Follows the pages' own links as Back and Forward do, with no reload.
if (!window.brainloopFollowsLinks) {
  window.brainloopFollowsLinks = true;
  document.addEventListener("click", (click) => {
    const link = click.target.closest("a[data-link]");
    if (!link || click.ctrlKey || click.metaKey || click.shiftKey) return;
    click.preventDefault();
    if (link.pathname !== location.pathname) document.querySelector(".stMain").scrollTo(0, 0);
    history.pushState({}, "", link.href);
    dispatchEvent(new PopStateEvent("popstate"));
  });
  // Keeps the chosen event in sight within its list.
  new MutationObserver(() => {
    const row = document.querySelector(".events .chosen:not(.seen)");
    if (!row) return;
    row.classList.add("seen");
    const list = row.closest(".events");
    list.scrollTop = row.offsetTop - list.clientHeight / 2 + row.clientHeight / 2;
  }).observe(document.body, { childList: true, subtree: true });
}
