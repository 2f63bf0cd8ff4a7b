package controlplane

// GardenThird is release 1.2 of the server of which GardenOld and GardenNext are 1.0 and 1.1.
const GardenThird = GardenOld + "+garden_third"
