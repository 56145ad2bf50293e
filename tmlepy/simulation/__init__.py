"""Monte Carlo studies: the runner, and the scenarios that it draws from."""
