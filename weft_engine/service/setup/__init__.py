"""Setting Weft up for a person: their clients, their first workflow, and finding what is wrong."""
