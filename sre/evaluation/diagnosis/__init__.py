"""Error analysis: breakdown columns and label error detection."""
