"""The defaults of feeding that `--help` and the recipes need without torch."""

TEMPLATE = "a photo of a {c}."
