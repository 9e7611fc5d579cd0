"""Measures of image quality that need published weights."""
