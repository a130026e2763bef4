"""What every part shares: protocols, records, errors and limits."""
