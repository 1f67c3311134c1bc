// Package kubernetes tests the manifest beside it, and ../compose.yaml, without a
// cluster or a container engine. It is a module of its own, so that memcas does not
// depend on Kubernetes.
package kubernetes
