"""Terminal, Markdown, HTML, JSON and JUnit."""
