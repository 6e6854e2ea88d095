"""The guide: lessons as data, their evaluation against step responses, and the glossary."""
