"""The search among starts: `plan` lists the attempts, and `multistart` carries them out."""
