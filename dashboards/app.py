"""The script that Streamlit runs."""

from brainloop.dashboards import frame

frame.run()
