"""Generated cases for tensorflow-text, with its recorded answers."""
