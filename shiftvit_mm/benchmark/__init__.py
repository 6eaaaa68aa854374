"""Time models beside their peers."""
