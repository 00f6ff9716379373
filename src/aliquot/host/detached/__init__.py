"""Jobs that are left in the queue, and the dispatcher that starts them."""
