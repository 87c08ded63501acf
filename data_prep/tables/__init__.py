"""Reading CSV, Excel and Parquet tables in the layouts that users export."""
