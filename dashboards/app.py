"""The script that Streamlit runs."""

import streamlit as st

from brainloop.dashboards import access, look, overview, timeline
from brainloop.domain.errors import BrainLoopError

st.set_page_config("BrainLoop", layout="wide")
st.html(look.STYLE)
try:
    client = access.signed_in()
    if intent_id := st.query_params.get("intent"):
        timeline.page(client, intent_id)
    else:
        overview.page(client)
except BrainLoopError as error:
    look.notice(error.message)
