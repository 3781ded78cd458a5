"""Settings: the frozen Config, its defaults and presets, and config files. No torch here."""
