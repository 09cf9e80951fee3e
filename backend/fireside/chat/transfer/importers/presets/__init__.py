"""SillyTavern's presets, each kind read into the settings that it stands for."""
