"""Where people left a survey whose items come in a fixed order."""
