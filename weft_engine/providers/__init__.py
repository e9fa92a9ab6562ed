"""The agents behind `ctx.agent`. Each vendor's quirks stay in its own module."""
