//go:build matrix

package controlplane

const tier = matrixTier
