"""What workflow authors use: `Ctx`, the decorators, and all that combines steps."""
