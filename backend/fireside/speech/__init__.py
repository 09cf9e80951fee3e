"""Speech to text, by a Whisper model on the CPU."""
