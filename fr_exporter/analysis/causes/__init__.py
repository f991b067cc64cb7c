"""One file for each cause. Each has `find(situation, found)`, where `found` holds what the causes before it found."""
