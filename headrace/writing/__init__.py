"""The core's side of the two sink contracts: from a batch of records to rows in a transaction."""
