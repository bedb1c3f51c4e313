"""Documents, workers, the share store and what sharing does. Nothing here imports Streamlit."""
