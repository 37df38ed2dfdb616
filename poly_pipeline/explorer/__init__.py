"""The same answers in a browser. Only this package knows Streamlit and Plotly."""
