"""Who is told what. `noticing` reads events from the database, `routing` makes messages, `sending` delivers them."""
