package store

type submission struct{}
