"""A classifier for one species and drug: the recommender paper's baselines (appendix B.2.2)."""
