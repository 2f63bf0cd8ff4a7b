package apiserver

const BinaryRelease = binaryRelease
