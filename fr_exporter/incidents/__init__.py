"""Opens, closes and stores incidents, and carries out the notifications and commands that verdicts call for."""
