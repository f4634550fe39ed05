"""The Streamlit pages. They arrange what the SDK returns, and compute nothing."""
