"""Clients for chat, embedding and reranking models."""
