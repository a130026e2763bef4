"""The subject: how many items people answer before they leave a paged survey."""
