"""Scripted demonstrations, and fitting a victim to them. Nothing else imports this."""
