"""The jobs that users run, and the Pool that they hold."""
