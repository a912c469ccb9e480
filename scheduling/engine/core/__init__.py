"""What every run goes through: transactions, locks, planning, the gates, claims, endings and pruning."""
