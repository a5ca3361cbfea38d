"""What the small preset adds to the paper: its model, decoder, critic, data and losses."""
