"""From a survey tool's export to each person's answers."""
