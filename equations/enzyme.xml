<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4">
  <model id="enzyme" name="Michaelis-Menten enzyme">
    <listOfCompartments>
      <compartment id="cell" size="2"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="E" compartment="cell" initialConcentration="1"/>
      <species id="S" compartment="cell" initialConcentration="10"/>
      <species id="ES" compartment="cell" initialConcentration="0"/>
      <species id="P" compartment="cell" initialConcentration="0"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="kon" value="1"/>
      <parameter id="koff" value="0.5"/>
      <parameter id="kcat" value="0.3"/>
    </listOfParameters>
    <listOfReactions>
      <reaction id="binding">
        <listOfReactants>
          <speciesReference species="E"/>
          <speciesReference species="S"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="ES"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>cell</ci>
              <apply><minus/>
                <apply><times/><ci>kon</ci><ci>E</ci><ci>S</ci></apply>
                <apply><times/><ci>koff</ci><ci>ES</ci></apply>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="catalysis" reversible="false">
        <listOfReactants>
          <speciesReference species="ES"/>
        </listOfReactants>
        <listOfProducts>
          <speciesReference species="E"/>
          <speciesReference species="P"/>
        </listOfProducts>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply><times/><ci>cell</ci><ci>kcat</ci><ci>ES</ci></apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
