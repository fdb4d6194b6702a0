"""Balance the classes."""

from tailwise.methods.method import Method
from tailwise.methods.settings import PlanOptions


class Preset(Method):
    groups, balances = "label", True

    def lacking(self, options: PlanOptions) -> str:
        return "no label from a class subfolder or a .cls file"
