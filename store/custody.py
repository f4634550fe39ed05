from brainloop.store.dropped_content import without_dropped
from brainloop.store.erasure import *  # noqa: F403

without_erased = without_dropped
