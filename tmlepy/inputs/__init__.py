"""From a formula and a data frame to checked arrays with their labels."""
