"""HAMi's configuration files: where their sections are, what keys those have, and what each one changes."""
