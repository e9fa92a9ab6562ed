"""Pull requests on GitHub: finding the repository, its REST API, fetching a pull request, and text to post."""
