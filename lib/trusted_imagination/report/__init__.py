"""Tables and figures from artifacts. Nothing here needs torch or a simulator."""
