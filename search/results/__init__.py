"""Reading a run directory: the leaderboard, the winners and the progress."""
