"""Results for people and for CI: text, JSON, JUnit XML and an HTML page."""
