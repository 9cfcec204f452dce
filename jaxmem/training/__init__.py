"""Planting known members by fine-tuning."""
