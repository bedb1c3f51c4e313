"""The analysis as text, Markdown, SARIF and one HTML file."""
