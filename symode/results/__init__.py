"""What the user gets: the solution, its report, and the tables, plots and files made from them."""
