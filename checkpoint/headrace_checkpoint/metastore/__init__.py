"""The metastore's tables, their migrations, and what is kept in each."""
