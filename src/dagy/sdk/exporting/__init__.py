"""Write a flow as `@dagy.flow` code."""
