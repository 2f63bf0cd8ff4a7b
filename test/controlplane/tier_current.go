//go:build current && !matrix

package controlplane

const tier = currentTier
